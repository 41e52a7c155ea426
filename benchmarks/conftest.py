import gzip

import pytest

from tests.conftest import shared  # noqa: F401


@pytest.fixture(scope="session")
def ewt_train(shared, tmp_path_factory):  # noqa: F811
    path = tmp_path_factory.mktemp("ewt") / "train.conllu"
    path.write_bytes(
        gzip.decompress((shared / "data/ud-ewt/en_ewt-ud-train.conllu.gz").read_bytes())
    )
    return path
