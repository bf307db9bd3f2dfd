import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from triplegan.game import Losses, Method, Phase, Player, Step, Term, cache_per_step
from triplegan.losses import Logistic, feature_matching_loss, gather_by_label
from triplegan.nets.base import Prediction, classify_concatenated
from triplegan.schedules import Progress
from triplegan.utils.errors import UserError
from triplegan.utils.settings import setting


class DADA(Method):
    """Zhang et al. (2019), Eqs. 8 and 9: first a GAN with 2K classes, then G supplies labeled data.

    The classifier's network must be `paired`, which gives it the 2K outputs.
    """

    name: str = "dada"
    classifier: Player = setting("The classifier C, which is also the discriminator.")
    generator: Player = setting("The class-conditional generator G.")
    pool: NonNegativeInt | None = setting("Maximum unlabeled image count; 0 is the low-data regime.", 0)
    batch: PositiveInt = setting("Batch size.", 100)
    switch: Progress = setting("Fraction of the run in the first, adversarial stage.", 2 / 7)
    matching: NonNegativeFloat = setting("Weight of G's feature matching loss.", 0.5)

    def check_settings(self) -> None:
        if self.classifier.network.name not in ("paired", "custom"):
            raise UserError("dada needs 2K outputs, so method.classifier.network.name must be 'paired'.")

    def phases(self) -> list[Phase]:
        d_term = Term(self.compute_discriminator_loss, real=1.0, generated=1.0)
        g_term = Term(self.compute_generator_loss, fool=1.0, matching=self.matching)
        c_term = Term(self.compute_classifier_loss, supervised=1.0, synthetic=1.0)
        return [
            Phase("classifier", [d_term], stop=self.switch),
            Phase("generator", [g_term], repeats=2, stop=self.switch),
            Phase("classifier", [c_term], start=self.switch),
        ]

    @cache_per_step
    def get_labeled_batch(self, step: Step) -> tuple[Tensor, Tensor]:
        return step.data.labeled(self.batch)

    def compute_discriminator_loss(self, step: Step) -> Losses:
        x, y = self.get_labeled_batch(step)
        y_g = step.uniform_labels(self.batch)
        real, generated = classify_concatenated(step.classifier, step.weak(x), step.generate(y_g))
        return {
            "real": Logistic().compute_real_loss(_get_real_fake_logit(real, y)).mean(),
            "generated": Logistic().compute_fake_loss(_get_real_fake_logit(generated, y_g)).mean(),
        }

    def compute_generator_loss(self, step: Step) -> Losses:
        x, y = self.get_labeled_batch(step)
        real, generated = classify_concatenated(step.classifier, step.weak(x), step.generate(y))
        return {
            "fool": Logistic().compute_generator_loss(_get_real_fake_logit(generated, y)).mean(),
            "matching": feature_matching_loss(real.features.detach(), generated.features, exponent=1),
        }

    def compute_classifier_loss(self, step: Step) -> Losses:
        x, y = step.data.labeled(self.batch)
        batches = step.strong(x), step.strong(step.generate(y))
        real, fake = classify_concatenated(step.classifier, *batches)
        return {"supervised": F.cross_entropy(real.logits, y), "synthetic": F.cross_entropy(fake.logits, y)}


def _get_real_fake_logit(prediction: Prediction, y: Tensor) -> Tensor:
    """a_y − a_{K+y}: the logit of the two-way softmax between a real and a generated y."""
    if prediction.auxiliary is None:
        raise TypeError("dada needs a classifier whose network is 'paired'")
    return gather_by_label(prediction.auxiliary, y)
