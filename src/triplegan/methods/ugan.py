from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from triplegan import losses
from triplegan.game import Losses, Phase, Player, Step, Term, cache_per_step
from triplegan.methods.triple_gan import TripleGANMethod
from triplegan.nets.base import Prediction, classify_concatenated
from triplegan.schedules import Schedule
from triplegan.utils.settings import setting


class UGAN(TripleGANMethod):
    """Li, Wang, Yue et al. (2020): Triple-GAN plus a bad generator, whose samples are C's class K + 1.

    L_C1 is the regularizer's cross-entropy, and L_C2 is Eq. 13 with λ₀ = `synthetic`.
    """

    name: str = "ugan"
    bad_generator: Player = setting("The unconditional complement (bad) generator.")
    bad_batch: PositiveInt = setting("Batch size of the bad generator.", 100)
    real: Schedule = setting("λ₁: weight of C's real/fake loss on unlabeled images.", 0.5)
    fake: Schedule = setting("λ₂: weight of C's real/fake loss on the bad generator's samples.", 0.5)
    pull_away: NonNegativeFloat = setting("Weight of the pull-away term, a proxy for −H(p_bG).", 0.8)

    def phases(self) -> list[Phase]:
        phases = super().phases()
        term = Term(self.compute_feature_matching_loss, matching=1.0, pull_away=self.pull_away)
        phases.insert(-1, Phase("bad_generator", [term], start=self.pretrain))
        return phases

    def build_classifier_terms(self) -> list[Term]:
        real_fake_term = Term(self.compute_real_fake_loss, real=self.real, fake=self.fake)
        return [*super().build_classifier_terms(), real_fake_term]

    def compute_feature_matching_loss(self, step: Step) -> Losses:
        """UGAN's Eq. 2."""
        real, bad = self.classify_real_and_generated(step, self.generate_bad_samples(step))
        return {
            "matching": losses.feature_matching_loss(real.features.detach(), bad.features, exponent=1),
            "pull_away": losses.pull_away_loss(bad.features),
        }

    def compute_real_fake_loss(self, step: Step) -> Losses:
        """L_C3 and L_C4 of UGAN's Eq. 4."""
        real, bad = self.classify_real_and_generated(step, self.generate_bad_samples(step).detach())
        return {"real": losses.real_class_loss(real.logits), "fake": losses.fake_class_loss(bad.logits)}

    @cache_per_step
    def generate_bad_samples(self, step: Step) -> Tensor:
        with step.enable_gradients("bad_generator"):
            return step.generate(step.uniform_labels(self.bad_batch), "bad_generator")

    def classify_real_and_generated(self, step: Step, bad: Tensor) -> list[Prediction]:
        real = self.regularizer.get_images(step)[: self.classifier_pairs]
        return classify_concatenated(step.classifier, step.strong(real), step.strong(bad))
