from typing import Literal

import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor

from triplegan import losses
from triplegan.game import Losses, Method, Phase, Player, Step, Term, cache_per_step
from triplegan.nets.base import Prediction, classify_concatenated
from triplegan.utils.settings import setting


class TwoPlayerGame(Method):
    """A classifier that is also the discriminator, against an unconditional generator."""

    classifier: Player = setting("The classifier C, which is also the discriminator.")
    generator: Player = setting("The unconditional generator G.")
    batch: PositiveInt = setting("Batch size of labeled, unlabeled and generated images, each.", 100)

    def classify_training_batches(self, step: Step) -> tuple[Tensor, Prediction, Prediction]:
        """Eq. 12 on a labeled batch, and the predictions for an unlabeled and a generated one."""
        x_l, y_l = step.data.labeled(self.batch)
        batches = map(step.strong, [x_l, step.data.unlabeled(self.batch), self.generate_images(step)])
        labeled, unlabeled, generated = classify_concatenated(step.classifier, *batches)
        return F.cross_entropy(labeled.logits, y_l), unlabeled, generated

    def classify_real_and_generated(self, step: Step, generated: Tensor) -> list[Prediction]:
        """The predictions for a new unlabeled batch and for `generated`.

        Both get C's training augmentation, or G would exploit fine patterns that it removes.
        """
        batches = map(step.strong, [step.data.unlabeled(self.batch), generated])
        return classify_concatenated(step.classifier, *batches)

    def generate_images(self, step: Step) -> Tensor:
        return step.generate(step.uniform_labels(self.batch))


class ImprovedGAN(TwoPlayerGame):
    """Salimans et al. (2016), Eqs. 6 and 7: generated images are class K + 1, and G matches features."""

    name: str = "improved-gan"
    power: Literal[1, 2] = setting("Exponent of the feature matching distance.", 2)

    def phases(self) -> list[Phase]:
        c_term = Term(self.compute_classifier_loss, supervised=1.0, real=0.5, fake=0.5)
        g_term = Term(self.compute_feature_matching_loss, matching=1.0)
        return [Phase("classifier", [c_term]), Phase("generator", [g_term])]

    def compute_classifier_loss(self, step: Step) -> Losses:
        supervised, unlabeled, generated = self.classify_training_batches(step)
        return {
            "supervised": supervised,
            "real": losses.real_class_loss(unlabeled.logits),
            "fake": losses.fake_class_loss(generated.logits),
            "entropy": losses.entropy(unlabeled.logits),
            "balance": losses.class_balance_loss(unlabeled.logits),
        }

    @cache_per_step
    def get_generator_images(self, step: Step) -> Tensor:
        return self.generate_images(step)

    def compute_feature_matching_loss(self, step: Step) -> Losses:
        real, generated = self.classify_real_and_generated(step, self.get_generator_images(step))
        return {
            "matching": losses.feature_matching_loss(real.features.detach(), generated.features, self.power),
            "pull_away": losses.pull_away_loss(generated.features),
        }
