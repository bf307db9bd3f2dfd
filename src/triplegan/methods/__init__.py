"""The training methods, one per module. Importing a method's class registers its name."""

from triplegan.methods.bad_gan import BadGAN
from triplegan.methods.catgan import CatGAN
from triplegan.methods.cgan import ConditionalGAN
from triplegan.methods.classifier import ClassifierOnly
from triplegan.methods.dada import DADA
from triplegan.methods.improved_gan import ImprovedGAN
from triplegan.methods.triple_gan import TripleGANMethod
from triplegan.methods.ugan import UGAN

__all__ = [
    "DADA",
    "UGAN",
    "BadGAN",
    "CatGAN",
    "ClassifierOnly",
    "ConditionalGAN",
    "ImprovedGAN",
    "TripleGANMethod",
]
