"""Small, randomly initialized Hugging Face checkpoints."""

import torch

TINY_BACKBONES = {
    "dinov2": {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 56},
    "vit": {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16},
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16, 24], "depths": [1, 1, 1]},
    "convnext": {"num_stages": 3, "hidden_sizes": [8, 16, 24], "depths": [1, 1, 1]},
    "convnextv2": {"num_stages": 3, "hidden_sizes": [8, 16, 24], "depths": [1, 1, 1]},
}


def build_backbone(family="dinov2", **fields):
    import transformers

    torch.manual_seed(0)
    config = transformers.CONFIG_MAPPING[family](**TINY_BACKBONES[family] | fields)
    return transformers.AutoModel.from_config(config)


def save_backbone(directory, family="dinov2", dtype=torch.float32, **fields):
    build_backbone(family, **fields).to(dtype).save_pretrained(directory)
    return directory
