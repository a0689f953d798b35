import pytest
import torch

from trainer.methods.erm import ERM

from ..devices import step_on_meta


@pytest.mark.parametrize("backbone", ["test_resnet.r160_in1k", "test_vit.r160_in1k"])
@pytest.mark.parametrize("method", [{"method": "erm", "dropout": 0.5}, {"method": "text_ib"}])
def test_a_step_never_reads_the_device(make_spec, backbone, method):
    assert "loss" in step_on_meta(make_spec(backbone=backbone, freeze_backbone_steps=2, **method))


@pytest.mark.parametrize(
    "fault",
    [
        lambda logits, labels: logits.sum() * logits.max().item(),
        lambda logits, labels: logits.sum() / len(labels.unique()),
        lambda logits, labels: logits[labels == 0].sum(),
        lambda logits, labels: logits.sum() * torch.ones(()),
        lambda logits, labels: logits[torch.arange(2)].sum(),
    ],
    ids=["item", "unique", "mask", "host scalar", "host index"],
)
def test_the_check_catches_a_step_that_would_wait(make_spec, monkeypatch, fault):
    monkeypatch.setattr(
        ERM, "losses", lambda _, out, labels: {"loss": fault(out["logits"], labels)}
    )
    with pytest.raises((AssertionError, RuntimeError), match=r"(?i)meta|data-|tensors on"):
        step_on_meta(make_spec())
