"""One `v2-cifar10` step matches the literal transcription of the authors' iteration."""

from collections import defaultdict
from itertools import chain

import pytest
import torch
import torch.nn.functional as F
from iteration import SHAPE, build_v2_method, create_random_batches
from literal_v2 import LiteralV2

from triplegan.nets import convolution
from triplegan.nets.augmentation import Augmentation
from triplegan.recipes.presets import PRESETS
from triplegan.training.trainer import Trainer, get_active_weights
from triplegan.utils.devices import CPU

SCALE, BATCH_SIZE = 1 / 32, 6
TENSOR_NAME_ALIASES = {
    "weight_orig": "original",
    "original1": "original",
    "original0": "gain",
    "weight_u": "u",
    "zca": "matrix",
}


def pair_tensors(actual, literal):
    """Match the tensors of two networks by name suffix and depth."""
    groups = defaultdict(lambda: ([], []))
    for index, net in enumerate([actual, literal]):
        for name, tensor in net.state_dict(keep_vars=True).items():
            suffix = name.rpartition(".")[2]
            groups[TENSOR_NAME_ALIASES.get(suffix, suffix)][index].append(tensor)
    groups.pop("weight_v", None)  # derived from u
    return [pair for group in groups.values() for pair in zip(*group, strict=True)]


class Float64Batches:
    """Seeded batches in double precision."""

    def __init__(self):
        self.batches, self.device, self.classes = create_random_batches(CPU), CPU, SHAPE.classes

    def labeled(self, count):
        images, labels = self.batches.labeled(count)
        return images.double(), labels

    def unlabeled(self, count):
        return self.batches.unlabeled(count).double()


@pytest.fixture
def float64_with_fixed_dropout(monkeypatch):
    """Double precision, and dropout masks that do not depend on the memory layout."""

    def dropout(x, p, training, inplace):
        return x * (torch.rand(x.shape) >= p) / (1 - p) if p and training else x

    monkeypatch.setattr(F, "dropout", dropout)
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(("iteration", "winograd"), [(30_000, False), (60_000, False), (100_000, True)])
def test_step_matches_the_literal_iteration(float64_with_fixed_dropout, monkeypatch, iteration, winograd):
    if winograd:
        monkeypatch.setattr(convolution, "WINOGRAD_WIDTH", 1)
        monkeypatch.setattr(convolution, "WINOGRAD_PIXELS", 1)
    method = build_v2_method(SCALE, BATCH_SIZE)
    unaugmented = method.classifier.replace(network=method.classifier.network.replace(view=Augmentation()))
    trainer = Trainer(method.replace(classifier=unaugmented), SHAPE, Float64Batches())
    literal = LiteralV2(Float64Batches(), CPU, SCALE, BATCH_SIZE, augment=False)
    literal.C.mean.normal_(std=0.1)
    literal.C.zca.mul_(torch.rand(3072) + 0.5)
    literal.T.load_state_dict(literal.C.state_dict())
    for weight in literal.T.parameters():
        weight.add_(torch.randn_like(weight), alpha=0.05)
    states = trainer.players
    states["classifier"].update_count = iteration
    players = {"discriminator": literal.D, "generator": literal.G, "classifier": literal.C}
    pairs = {name: pair_tensors(states[name].net, net) for name, net in players.items()}
    pairs["teacher"] = pair_tensors(states["classifier"].ema, literal.T)
    for actual, reference in chain.from_iterable(pairs.values()):
        actual.detach().copy_(reference.detach().view(actual.shape))

    def assert_same(actual, reference):
        torch.testing.assert_close(actual, reference.view(actual.shape), rtol=1e-5, atol=1e-7)

    progress = iteration / PRESETS["v2-cifar10"]().steps
    step, updates = trainer.create_step_context(trainer.data), literal.iteration(iteration)
    for phase_index, phase in enumerate(trainer.get_active_phases(progress)):
        torch.manual_seed(phase_index)
        net, expected = next(updates)
        torch.manual_seed(phase_index)
        weights = get_active_weights(phase, progress)
        losses = trainer.compute_gradients(phase, step, weights)
        trainer.apply_gradients(phase, progress)

        assert net is players[phase.player]
        total = sum(weight * losses[f"{phase.player}/{name}"] for name, weight in weights.items())
        assert total.item() == pytest.approx(expected, rel=1e-6)
        for actual, reference in pairs[phase.player]:
            if isinstance(actual, torch.nn.Parameter):
                assert_same(actual.grad, reference.grad)
    assert next(updates, None) is None
    # Terms with weight 0 are skipped, so before iteration 50,000 the running statistics differ.
    for actual, reference in chain.from_iterable(pairs.values()):
        if iteration >= 50_000 or isinstance(actual, torch.nn.Parameter):
            assert_same(actual.detach(), reference.detach())


@pytest.mark.parametrize(
    ("player", "count"), [("generator", 4_822_531), ("discriminator", 4_338_945), ("classifier", 3_125_908)]
)
def test_networks_have_the_published_parameter_counts(player, count):
    net = PRESETS["v2-cifar10"]().method.get_players()[player].network.build(SHAPE)
    assert sum(parameter.numel() for parameter in net.parameters()) == count


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize(
    "size", [(9, 32, 32), (70, 4, 8), (3, 6, 10)], ids=["chunks", "rectangular", "untiled"]
)
def test_fast_convolution_matches_conv2d_in_single_precision(size, pooled):
    torch.manual_seed(0)
    layer = convolution.Conv3x3(128, 136, pooled=pooled)
    x = torch.randn(size[0], 128, *size[1:], requires_grad=True)
    reference_output = F.avg_pool2d(F.conv2d(x, layer.weight, layer.bias, padding=1), 1 + pooled)
    output_gradient = torch.randn_like(reference_output)
    results = [
        (y, *torch.autograd.grad(y, [x, *layer.parameters()], output_gradient))
        for y in (layer(x), reference_output)
    ]
    for fast, expected in zip(*results, strict=True):
        assert (fast - expected).norm() < 1e-5 * expected.norm()
