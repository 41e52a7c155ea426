"""The training settings; config.toml holds their values."""

import msgspec


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    seed: int
    embeddings: str
    hold_out_every: int
    embedding_width: int
    lstm_width: int
    scorer_width: int
    epochs: int
    row_length: int
    rows_per_step: int
    learning_rate: float
    table_learning_rate: float
    weight_decay: float
    dropout: float
    hidden_breaks: float
