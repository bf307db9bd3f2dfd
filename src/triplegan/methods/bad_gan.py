from pydantic import NonNegativeFloat

from triplegan.game import Losses, Phase, Player, Step, Term
from triplegan.methods.improved_gan import ImprovedGAN
from triplegan.schedules import Progress, StepSchedule
from triplegan.utils.settings import setting


class BadGAN(ImprovedGAN):
    """Dai et al. (2017): Improved-GAN, with a complement generator that covers low-density regions."""

    name: str = "bad-gan"
    entropy: NonNegativeFloat = setting("Weight of C's entropy on unlabeled images.", 0.1)
    balance: NonNegativeFloat = setting("Weight of the class balance loss R_B, as in UGAN's baseline.", 0.0)
    pull_away: NonNegativeFloat = setting("Weight of the pull-away term, a proxy for G's entropy.", 0.8)

    encoder: Player | None = setting("Encoder q(z|x), for a variational bound on G's entropy.", None)
    variational: NonNegativeFloat = setting("Weight of that bound.", 0.01)

    density: Player | None = setting("Density model log p(x).", None)
    density_ready: Progress = setting("Fraction of the run in which the density model trains.", 0.0)
    low_density: NonNegativeFloat = setting("Weight of G's density penalty after that.", 1e-5)

    def phases(self) -> list[Phase]:
        weights = {"entropy": self.entropy, "balance": self.balance}
        c_term = Term(self.compute_classifier_loss, supervised=1.0, real=0.5, fake=0.5, **weights)
        g_terms = [Term(self.compute_feature_matching_loss, matching=1.0, pull_away=self.pull_away)]
        auxiliary_phases = []
        if self.encoder:
            g_terms.append(Term(self.compute_variational_loss, variational=self.variational))
            auxiliary_phases.append(Phase("encoder", [Term(self.compute_variational_loss, variational=1.0)]))
        if self.density:
            weight = StepSchedule(at=self.density_ready, after=self.low_density)
            g_terms.append(Term(self.compute_density_penalty, low_density=weight))
            nll_term = Term(self.compute_density_nll, likelihood=1.0)
            auxiliary_phases.append(Phase("density", [nll_term], stop=self.density_ready))
        return [Phase("classifier", [c_term]), Phase("generator", g_terms), *auxiliary_phases]

    def compute_variational_loss(self, step: Step) -> Losses:
        """−E log q(z | G(z)), up to a constant, for a Gaussian q."""
        z = step.sample_noise(self.batch)
        mean, log_std = step.nets["encoder"](step.nets["generator"](z, step.uniform_labels(self.batch)))
        return {"variational": (log_std + ((z - mean) / log_std.exp()).square() / 2).sum(1).mean()}

    def compute_density_nll(self, step: Step) -> Losses:
        return {"likelihood": -step.nets["density"](step.data.unlabeled(self.batch)).mean()}

    def compute_density_penalty(self, step: Step) -> Losses:
        """The mean excess of log p over the real images' 10th percentile, among samples that exceed it."""
        log_density = step.nets["density"]
        threshold = log_density(step.data.unlabeled(self.batch)).quantile(0.1)
        excess = (log_density(self.get_generator_images(step)[:30]) - threshold).relu()
        return {"low_density": excess.sum() / (excess > 0).sum().clamp(min=1)}
