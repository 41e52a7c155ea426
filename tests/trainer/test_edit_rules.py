from pathlib import Path

import pytest
import torch

from step_datagen import GenerateSettings, Sentences, StepError
from step_trainer import PretrainSettings, finetune, load, pretrain
from step_trainer.data.curriculum import Curriculum
from step_trainer.data.tree_source import TreeSource
from step_trainer.decoding.instructions import parse_rules
from treeops import apply_edits, read_conllu

TAGGED = Path(__file__).parents[2] / "examples/tagged.conllu"
EDITING = PretrainSettings(recipe="fast", edit_share=0.8, max_steps=2, eval_instances=0)


@pytest.fixture(scope="module")
def sentences(tiny_t5, tmp_path_factory):
    settings = GenerateSettings(tokenizer=str(tiny_t5), held_out=0)
    return Sentences(TAGGED, settings, tmp_path_factory.mktemp("trees"))


def test_a_share_of_the_instances_are_what_treeops_makes_of_their_edit_rules(sentences):
    source = TreeSource(sentences, 200, 0, edit_share=0.5)
    source.curriculum = Curriculum(100, with_aux_labels=True, knows_rules=True)
    patterns, first = sentences.relations + source.tag_patterns, len(sentences.operations)
    encode = sentences.encoder.encode
    tree_of = {tuple(encode(" ".join(tree.forms))): tree for tree in read_conllu(TAGGED)}
    edited = as_they_are = 0
    for rule_ids, source_ids, target_ids, labels in source.batch(1):
        assert len(labels.source) == len(rule_ids) + len(source_ids)
        assert len(labels.target) == len(target_ids)
        no_rule = first + len(source.edits) + 1
        assert {row[4] for row in labels.source} <= {0, no_rule, *(o + 1 for _, o in rule_ids)}
        if rule_ids[0][1] >= first:
            edited += 1
            rules = {patterns[p]: source.edits[o - first] for p, o in rule_ids}
            tree = tree_of.get(tuple(source_ids[:-1]))
            as_they_are += bool(tree)
            assert not tree or target_ids[:-1] == encode(" ".join(apply_edits(tree, rules).words))
    assert 80 < edited < 120 and 0.5 < as_they_are / edited < 0.8


def test_a_model_takes_the_edit_rules_that_it_was_trained_on(step_model, sentences, tmp_path):
    pretrain(step_model, TAGGED, tmp_path, EDITING, from_trees=sentences.settings)
    model = load(tmp_path, "cpu")
    rules = parse_rules(model.card, ["*[upos=NOUN]=plural"])
    assert model.rule_ids(rules) == ((len(model.card.relations), len(model.card.operations)),)
    assert len(model.predict(["a door"], rules, max_tokens=2)) == 1
    assert len(finetune(model, [("a door", "doors")]).prefix) > 0
    with pytest.raises(StepError, match="edits and other operations together"):
        model.rule_ids({"obj": "plural", "det": "rev"})
    with pytest.raises(StepError, match="not trained on the relation"):
        model.rule_ids({"*[upos=NOUN]": "rev"})


def test_pretraining_can_start_from_a_blend(step_model, plain_model, sentences, tmp_path):
    settings = PretrainSettings(recipe="fast", blend=0, max_steps=1, learning_rate=1e-12)
    model = pretrain(step_model, TAGGED, tmp_path, settings, from_trees=sentences.settings)
    torch.testing.assert_close(model.network.state_dict(), plain_model.network.state_dict())


def test_edit_rules_need_trees_with_tags(plain_model, data, sentences, tmp_path):
    with pytest.raises(StepError, match="Give --trees in place of --data"):
        pretrain(plain_model, data["step"], tmp_path / "stored", EDITING)
    untagged = tmp_path / "untagged.conllu"
    untagged.write_text("1\tIt\tit\t_\t_\t_\t2\tnsubj\t_\t_\n2\tran\trun\t_\t_\t_\t0\troot\t_\t_\n")
    with pytest.raises(StepError, match="needs trees with UPOS"):
        pretrain(plain_model, untagged, tmp_path / "run", EDITING, from_trees=sentences.settings)
