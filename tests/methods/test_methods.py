"""Invariants that hold for every method and regularizer with its automatic networks."""

from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from trainers import GAMES, assert_same_state, build_trainer, parametrize_games

from triplegan.recipes.config import ComputeConfig
from triplegan.training.cuda_graphs import StaticBatchSource
from triplegan.training.trainer import get_active_weights
from triplegan.utils import tensor_files


def copy_weights(trainer):
    return {name: [p.clone() for p in state.parameters] for name, state in trainer.players.items()}


@parametrize_games
def test_each_loss_updates_only_its_own_player(method, regularizer):
    trainer, checked_losses = build_trainer(method, regularizer), set()
    for progress in (0.01, 0.15, 0.95):
        trainer.step(progress)
        phases = trainer.get_active_phases(progress)
        for index, phase in enumerate(phases):
            for name in get_active_weights(phase, progress):
                if (phase.player, name) in checked_losses:
                    continue
                step = trainer.create_step_context(trainer.data)
                for earlier_phase in phases[:index]:  # they fill the per-step cache
                    trainer.compute_gradients(
                        earlier_phase, step, get_active_weights(earlier_phase, progress)
                    )
                for state in trainer.players.values():
                    state.net.zero_grad()
                before = copy_weights(trainer)
                trainer.compute_gradients(phase, step, {name: 1.0})
                trainer.apply_gradients(phase, progress)
                after = copy_weights(trainer)
                for player, state in trainer.players.items():
                    has_gradient = any(p.grad is not None and p.grad.any() for p in state.parameters)
                    is_updated = not all(map(torch.equal, before[player], after[player], strict=True))
                    assert has_gradient == is_updated == (player == phase.player), (
                        phase.player,
                        name,
                        player,
                    )
                checked_losses.add((phase.player, name))
    assert {player for player, _ in checked_losses} == trainer.players.keys()


@pytest.mark.parametrize("method", ["improved-gan", "bad-gan", "catgan", "ugan"])
def test_generator_gradient_flows_only_through_strong_augmentation(method):
    # Otherwise G learns checkerboard artifacts, which the augmentation in the classifier's phase removes.
    trainer = build_trainer(method)
    player = "bad_generator" if method == "ugan" else "generator"
    (generator_phase,) = [phase for phase in trainer.get_active_phases(0.95) if phase.player == player]

    def has_gradient(augmentation):
        trainer.compute_gradients(
            generator_phase,
            replace(trainer.create_step_context(trainer.data), strong=augmentation),
            get_active_weights(generator_phase, 0.95),
        )
        return any(p.grad is not None and p.grad.any() for p in trainer.players[player].parameters)

    assert has_gradient(lambda x: x)
    assert not has_gradient(lambda x: 0 * x + torch.rand_like(x))


def test_default_method_activates_all_three_player_losses():
    trainer = build_trainer()
    active_losses = {
        (phase.player, name)
        for phase in trainer.get_active_phases(0.95)
        for name in get_active_weights(phase, 0.95)
    }
    assert active_losses >= {("discriminator", name) for name in ("real", "generated", "classified")}
    assert active_losses >= {
        ("classifier", name) for name in ("supervised", "unlabeled", "adversarial", "synthetic")
    }
    assert ("generator", "fool") in active_losses
    assert trainer.method.pseudo_pairs > 0


@parametrize_games
def test_checkpoint_round_trip_is_bit_identical(method, regularizer, tmp_path):
    schedule = [0.0, 0.2, 0.5, 0.8, 0.95]
    uninterrupted = build_trainer(method, regularizer)
    for index, progress in enumerate(schedule):
        if index == 2:
            tensor_files.write_tensors(tmp_path / "checkpoint", "checkpoint", {}, uninterrupted.state_dict())
        uninterrupted.step(progress)
    resumed = build_trainer(method, regularizer)
    resumed.load_state_dict(tensor_files.read_tensors(tmp_path / "checkpoint", "checkpoint")[1])
    for progress in schedule[2:]:
        resumed.step(progress)
    assert_same_state(uninterrupted, resumed)


@pytest.mark.parametrize(
    ("method", "regularizer"),
    [game for game in GAMES if game[0] == "classifier" or game[1] in (None, "fixmatch")],
)
def test_step_stays_on_its_device_without_synchronizing(method, regularizer):
    # Meta tensors have no values, so `.item()` fails on them, as does mixing in a tensor left on the CPU.
    trainer = build_trainer(method, regularizer, torch.device("meta"))
    step = trainer.create_step_context(trainer.data)
    for phase in trainer.get_active_phases(0.95):
        losses = trainer.compute_gradients(phase, step, get_active_weights(phase, 0.95))
        assert {loss.device.type for loss in losses.values()} == {"meta"}


def test_bf16_losses_approximate_fp32():
    fp32_losses, bf16_losses = (
        build_trainer(compute=ComputeConfig(precision=precision)).step(0.95) for precision in ("fp32", "bf16")
    )
    assert fp32_losses["classifier/supervised"] != bf16_losses["classifier/supervised"]
    for name in ("classifier/supervised", "discriminator/real"):
        assert bf16_losses[name].item() == pytest.approx(fp32_losses[name].item(), rel=0.05)


def test_static_batch_source_trains_to_the_same_state():
    reference, trainer = build_trainer(), build_trainer()
    static_batches = StaticBatchSource(trainer.data)
    for _ in range(3):
        reference.step(0.95)
        static_batches.refill_buffers()
        trainer.run_step(static_batches, 0.95)
    assert_same_state(reference, trainer)


def test_phase_repeats_multiply_the_update_count():
    trainer = build_trainer()
    trainer.phases = [replace(p, repeats=3) if p.player == "discriminator" else p for p in trainer.phases]
    trainer.step(0.95)
    assert {name: state.update_count for name, state in trainer.players.items()} == {
        "classifier": 1,
        "generator": 1,
        "discriminator": 3,
    }


@pytest.mark.parametrize("batch_sharing", ["nothing", "images", "samples", "passes"])
@pytest.mark.parametrize("classifier_labels", ["exact", "argmax", "sampled"])
def test_discriminator_losses_support_every_batch_sharing_mode(batch_sharing, classifier_labels):
    settings = {"share": batch_sharing, "classifier_labels": classifier_labels, "bcr": 10}
    losses = build_trainer(**{f"method.{key}": value for key, value in settings.items()}).step(0.95)
    assert all(losses[f"discriminator/{name}"] > 1e-6 for name in ("bcr", "agreement", "classified"))


class EmptyBatchCheck(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        batches = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor) and leaf.ndim == 4]
        assert all(map(len, batches)), operator
        return operator(*args, **(kwargs or {}))


@parametrize_games
def test_no_operator_receives_an_empty_batch(method, regularizer):
    # Some CUDA kernels, such as antialiased resizing, cannot be launched on an empty grid.
    trainer = build_trainer(method, regularizer)
    with EmptyBatchCheck():
        for progress in (0.01, 0.95):
            trainer.step(progress)
