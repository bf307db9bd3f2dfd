"""The Triple-GAN paper's Algorithm 1 as printed, whereas the other presets follow its authors' code."""

from triplegan.losses import Minimax
from triplegan.methods import TripleGANMethod
from triplegan.recipes.presets.base import Preset


def build_literal_variant(preset: Preset) -> Preset:
    """The same networks and optimizers, with log losses, α = 1/2, and one update each of D, C and G."""
    original = preset.method
    assert isinstance(original, TripleGANMethod)
    method = original.replace(
        objective=Minimax(),
        alpha=0.5,
        adversarial=0.5,
        fooling=0.5,
        order="DCG",
        d_steps=1,
        pretrain=0,
        pretrain_regularizer=None,
        true_pairs=original.regularizer.labeled_batch,
        pseudo_pairs=0,
        classifier_pairs=original.regularizer.unlabeled_batch,
        classifier_labels="sampled",
        generated_labels="uniform",
        share="samples",
    )
    description = f"Algorithm 1 as printed, otherwise {preset.description}"
    return preset.replace(description=description, method=method)
