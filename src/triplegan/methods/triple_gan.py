"""Triple-GAN (Li et al.): D scores pairs (x, y) from the data, from C and from G."""

from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from triplegan.game import Losses, Method, Phase, Player, Step, Term
from triplegan.losses import Hinge, Objective, expectation, gather_by_label
from triplegan.methods.vae_loss import VaeLoss
from triplegan.nets.augmentation import Augmentation
from triplegan.regularizers import Regularizer
from triplegan.schedules import Progress, Schedule
from triplegan.utils.errors import UserError
from triplegan.utils.settings import setting


class Pairs(NamedTuple):
    images: Tensor
    labels: Tensor  # class indices, or p_c(y|x) for C's pairs


class Scores(NamedTuple):
    positives: Pairs  # labeled and pseudo-labeled
    real: Tensor  # d(x, y) for `positives`
    generated: Tensor  # d(x, y) for G's pairs
    classified: Tensor  # d(x, k) for C's images and every class k; empty if no loss needs it


class DiscriminatorBatch(NamedTuple):
    """What D's latest update passes to the phases of G and C."""

    generator_labels: Tensor
    classifier_images: Tensor
    classifier_scores: Tensor | None  # d(x, k) for `classifier_images`, if passes are shared


class TripleGANMethod(Method):
    """Algorithm 1. V1, V2, the low-data regime and the default recipe are settings of this class."""

    name: str = "triple-gan"
    classifier: Player = setting("The classifier C.")
    generator: Player = setting("The class-conditional generator G.")
    discriminator: Player = setting("The discriminator D, which scores image-label pairs.")
    regularizer: Regularizer = setting("Semi-supervised loss of C.")

    objective: Objective = setting("Adversarial objective.", Hinge())
    alpha: float = setting("α of Eq. 11: weight of C's pairs among D's negatives.", 0.5, ge=0, le=1)
    fooling: Schedule = setting("Generator loss weight.", 1.0)
    adversarial: Schedule = setting("Weight of C's adversarial loss (Eq. 16).", 0.0)
    synthetic: Schedule = setting("α_P: weight of C's loss on generated pairs (Eq. 13).", 0.0)

    order: Literal["DGC", "DCG"] = setting("Update order: the authors' code, or the paper.", "DGC")
    d_steps: PositiveInt = setting("Discriminator updates per step.", 1)
    pretrain: Progress = setting("Fraction of the run in which C trains without the game.", 0.0)
    pretrain_regularizer: Regularizer | None = setting("Regularizer during pretraining, if different.", None)

    batch: PositiveInt = setting("Batch size of generated pairs.", 100)
    true_pairs: PositiveInt = setting("Labeled pair count among D's positives.", 10)
    pseudo_pairs: NonNegativeInt = setting("Pseudo-labeled pair count among D's positives.", 90)
    pseudo_batch: NonNegativeInt = setting("Batch size for labeling those pairs, if larger.", 0)
    pseudo_labeler: Literal["student", "teacher"] = setting("Network that labels those pairs.", "student")
    classifier_pairs: PositiveInt = setting("Batch size of C's pairs.", 100)
    classifier_labels: Literal["exact", "argmax", "sampled"] = setting("Estimator of E_p_c(y|x).", "exact")
    generated_labels: Literal["uniform", "balanced", "labeled"] = setting("G's label prior.", "uniform")
    share: Literal["nothing", "images", "samples", "passes"] = setting(
        "Batch sharing in a step, cumulatively: unlabeled images, generated samples, forward passes.",
        "nothing",
    )

    bcr: NonNegativeFloat = setting("Weight of D's balanced consistency regularization (bCR).", 0.0)
    bcr_view: Augmentation = setting("Augmentation for bCR; if empty, the strong one.", Augmentation())

    # Not in the papers: with these, G converges in hundreds of steps instead of many thousands.
    agreement: NonNegativeFloat = setting("Weight of D's auxiliary classifier loss on C's labels.", 0.0)
    guidance: NonNegativeFloat = setting("Weight of G's auxiliary classifier loss under D.", 0.0)
    advice: NonNegativeFloat = setting("Classifier guidance weight: G's cross-entropy under C.", 0.0)
    anchor: VaeLoss | None = setting("VAE loss of G.", None)

    def check_settings(self) -> None:
        if self.share != "nothing" and not self.regularizer.unlabeled_batch:
            raise UserError(
                f"With method.share={self.share}, the regularizer's unlabeled_batch must be at least 1."
            )
        if self.share == "passes" and (self.pseudo_batch or self.pseudo_labeler != "student"):
            raise UserError(
                "method.pseudo_batch and method.pseudo_labeler have no effect with method.share=passes, "
                "which reuses the regularizer's pseudo-labels. Add --set method.share=samples."
            )

    def phases(self) -> list[Phase]:
        weights = {"generated": 1 - self.alpha, "classified": self.alpha, "bcr": self.bcr}
        d_term = Term(self.compute_discriminator_loss, real=1.0, **weights, agreement=self.agreement)
        g_terms = [
            Term(self.compute_generator_loss, fool=self.fooling, guidance=self.guidance),
            Term(self.compute_classifier_guidance_loss, advice=self.advice),
        ]
        vae_terms = [self.anchor.build_term(self.sample_classifier_pairs)] if self.anchor else []
        game = {
            "D": Phase("discriminator", [d_term], repeats=self.d_steps, start=self.pretrain),
            "G": Phase("generator", g_terms + vae_terms, start=self.pretrain),
            "C": Phase("classifier", self.build_classifier_terms(), start=self.pretrain),
        }
        regularizer = self.pretrain_regularizer or self.regularizer
        pretraining = [Phase("classifier", regularizer.build_terms(), stop=self.pretrain)]
        if self.anchor:
            pretraining.append(Phase("generator", vae_terms, start=self.anchor.start, stop=self.pretrain))
        return pretraining + [game[player] for player in self.order]

    def build_classifier_terms(self) -> list[Term]:
        return [
            *self.regularizer.build_terms(),
            Term(self.compute_classifier_adversarial_loss, adversarial=self.adversarial),
            Term(self.compute_synthetic_pair_loss, synthetic=self.synthetic),
        ]

    def compute_discriminator_loss(self, step: Step) -> Losses:
        """Eq. 11, for D."""
        D = step.discriminator
        labeled, y_g = self.sample_labeled_pairs(step)
        with torch.no_grad():
            x_c, p_c = self.sample_classifier_pairs(step)
        x_g, y_g = self.generate_pairs(step, y_g)
        x_g = x_g.detach()
        score = self.score_in_one_pass if self.share == "passes" else self.score_in_separate_passes
        (x_d, y_d), d_real, d_generated, d_c = score(step, labeled, Pairs(x_g, y_g), Pairs(x_c, p_c))
        step.set_record(DiscriminatorBatch(y_g, x_c, d_c.detach() if self.share == "passes" else None))

        losses = {
            "real": self.objective.compute_real_loss(d_real).mean(),
            "generated": self.objective.compute_fake_loss(d_generated).mean(),
        }
        if self.classifier_labels == "exact":
            losses["classified"] = expectation(p_c, self.objective.compute_fake_loss(d_c))
        else:
            y_c = p_c.argmax(1) if self.classifier_labels == "argmax" else p_c.multinomial(1)[:, 0]
            losses["classified"] = self.objective.compute_fake_loss(D(x_c, y_c)).mean()
        if self.agreement:
            losses["agreement"] = F.cross_entropy(d_c, p_c)
        if self.bcr:
            augment = step.strong if self.bcr_view == Augmentation() else self.bcr_view
            losses["bcr"] = F.mse_loss(d_real, D(augment(x_d), y_d)) + F.mse_loss(
                d_generated, D(augment(x_g), y_g)
            )
        return losses

    def score_in_one_pass(self, step: Step, labeled: Pairs, generated: Pairs, classified: Pairs) -> Scores:
        """C's pairs double as the pseudo-labeled positives, so one pass of D scores everything."""
        images = [labeled.images, generated.images, classified.images]
        d_l, d_g, d_c = step.discriminator.score_all_classes(torch.cat(images)).split(
            [len(x) for x in images]
        )
        y_v = classified.labels.argmax(1)[: self.pseudo_pairs]
        positives = Pairs(
            torch.cat([labeled.images, classified.images[: len(y_v)]]), torch.cat([labeled.labels, y_v])
        )
        d_real = gather_by_label(torch.cat([d_l, d_c[: len(y_v)]]), positives.labels)
        return Scores(positives, d_real, gather_by_label(d_g, generated.labels), d_c)

    def score_in_separate_passes(
        self, step: Step, labeled: Pairs, generated: Pairs, classified: Pairs
    ) -> Scores:
        """One pass of D for each source of pairs, as in the authors' code."""
        D, positives = step.discriminator, self.add_pseudo_pairs(step, labeled)
        d_real, d_generated = (D(self.bcr_view(x), y) for x, y in (positives, generated))
        needs_all_classes = self.classifier_labels == "exact" or self.agreement
        d_c = D.score_all_classes(classified.images) if needs_all_classes else torch.empty(0)
        return Scores(positives, d_real, d_generated, d_c)

    def compute_generator_loss(self, step: Step) -> Losses:
        """Eq. 11, for G."""
        x_g, y_g = self.get_generated_pairs(step)
        if not self.guidance:
            return {"fool": self.objective.compute_generator_loss(step.discriminator(x_g, y_g)).mean()}
        d = step.discriminator.score_all_classes(x_g)
        return {
            "fool": self.objective.compute_generator_loss(gather_by_label(d, y_g)).mean(),
            "guidance": F.cross_entropy(d, y_g),
        }

    def compute_classifier_guidance_loss(self, step: Step) -> Losses:
        """Eq. 13 under the EMA classifier, for G. Strong augmentation suppresses adversarial patterns."""
        x_g, y_g = self.get_generated_pairs(step)
        return {"advice": F.cross_entropy(step.predict_in_eval_mode(step.strong(x_g)).logits, y_g)}

    def compute_classifier_adversarial_loss(self, step: Step) -> Losses:
        """Eq. 16: C prefers the labels that D accepts, on the images of D's latest update."""
        _, x_c, d_c = step.get_record(DiscriminatorBatch)
        regularizer = self.regularizer
        if self.share != "nothing" and len(x_c) <= regularizer.student_image_count:
            p_c = regularizer.get_student_outputs(step).unlabeled.logits[: len(x_c)].softmax(1)
            if regularizer.candidate_count > regularizer.unlabeled_batch:  # the student saw other images
                x_c, d_c = regularizer.get_student_images(step)[: len(x_c)], None
        else:
            p_c = step.classifier(x_c).logits.softmax(1)
        if self.classifier_labels == "argmax":  # V1's code keeps only the largest term of the sum
            p_max, y_c = p_c.max(1)
            loss = self.objective.compute_generator_loss(step.discriminator(x_c, y_c))
            return {"adversarial": (p_max * loss).mean()}
        d_c = step.discriminator.score_all_classes(x_c) if d_c is None else d_c
        return {"adversarial": expectation(p_c, self.objective.compute_generator_loss(d_c))}

    def compute_synthetic_pair_loss(self, step: Step) -> Losses:
        """Eq. 13: G's pairs are additional labeled data for C."""
        x_g, y_g = self.get_generated_pairs(step)
        return {"synthetic": F.cross_entropy(step.classifier(step.strong(x_g.detach())).logits, y_g)}

    def sample_labeled_pairs(self, step: Step) -> tuple[Pairs, Tensor]:
        """Pairs from the data, and the labels that G is conditioned on until D's next update."""
        if self.generated_labels == "labeled":
            images, labels = step.data.labeled(max(self.batch, self.true_pairs))
            y_g = labels[: self.batch]
        else:
            images, labels = step.data.labeled(self.true_pairs)
            if self.generated_labels == "uniform":
                y_g = step.uniform_labels(self.batch)
            else:
                y_g = (
                    torch.arange(self.batch, device=labels.device) + step.uniform_labels(1)
                ) % step.data.classes
        return Pairs(step.weak(images[: self.true_pairs]), labels[: self.true_pairs]), y_g

    def add_pseudo_pairs(self, step: Step, labeled: Pairs) -> Pairs:
        """Add pseudo-labeled images to the positives, so that D cannot memorize the few labeled ones."""
        if not self.pseudo_pairs:
            return labeled
        images, rows = (
            step.data.unlabeled(max(self.pseudo_batch, self.pseudo_pairs)),
            slice(self.pseudo_pairs),
        )
        labeler = step.teacher if self.pseudo_labeler == "teacher" else step.classifier
        with torch.no_grad():
            labels = labeler(images).logits.argmax(1)
        return Pairs(torch.cat([labeled.images, images[rows]]), torch.cat([labeled.labels, labels[rows]]))

    def sample_classifier_pairs(self, step: Step) -> Pairs:
        """Unlabeled images with p_c(y|x)."""
        count, regularizer = self.classifier_pairs, self.regularizer
        images = (
            step.data.unlabeled(count) if self.share == "nothing" else regularizer.get_images(step)[:count]
        )
        if self.share == "passes":
            return Pairs(images, regularizer.get_pseudo_labels(step)[:count])
        return Pairs(images, step.classifier(images).logits.softmax(1))

    def get_generated_pairs(self, step: Step) -> Pairs:
        return self.generate_pairs(step, step.get_record(DiscriminatorBatch).generator_labels)

    def generate_pairs(self, step: Step, labels: Tensor) -> Pairs:
        if self.share in ("nothing", "images"):
            return Pairs(step.generate(labels), labels)
        with step.enable_gradients("generator"):  # D asks first, but G's phase needs the graph
            return step.once(TripleGANMethod.generate_pairs, lambda: Pairs(step.generate(labels), labels))
