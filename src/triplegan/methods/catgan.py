from triplegan.game import Losses, Phase, Step, Term
from triplegan.losses import entropy, marginal_entropy
from triplegan.methods.improved_gan import TwoPlayerGame
from triplegan.schedules import Schedule
from triplegan.utils.settings import setting


class CatGAN(TwoPlayerGame):
    """Springenberg (2016), Eq. 5 with its terms on p̄: low entropy on real images, high on samples."""

    name: str = "catgan"
    supervised: Schedule = setting("λ: weight of the supervised cross-entropy.", 1.0)

    def phases(self) -> list[Phase]:
        weights = {"real": 1.0, "coverage": -1.0, "fake": -1.0}
        c_term = Term(self.compute_classifier_loss, supervised=self.supervised, **weights)
        g_term = Term(self.compute_generator_loss, fake=1.0, coverage=-1.0)
        return [Phase("classifier", [c_term]), Phase("generator", [g_term])]

    def compute_classifier_loss(self, step: Step) -> Losses:
        supervised, unlabeled, generated = self.classify_training_batches(step)
        return {
            "supervised": supervised,
            "real": entropy(unlabeled.logits),
            "coverage": marginal_entropy(unlabeled.logits),
            "fake": entropy(generated.logits),
        }

    def compute_generator_loss(self, step: Step) -> Losses:
        _, generated = self.classify_real_and_generated(step, self.generate_images(step))
        return {"fake": entropy(generated.logits), "coverage": marginal_entropy(generated.logits)}
