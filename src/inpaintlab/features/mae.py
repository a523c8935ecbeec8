"""A masked autoencoder (He et al., 2022), which predicts the pixels of an image's hidden patches.

transformers' own class hides a fixed share of the patches at random. Here each image hides those that its hole covers.
"""

import json
from itertools import accumulate
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inpaintlab.errors import InpaintlabError
from inpaintlab.features.pretrained import ImageNetInput, model_folder
from inpaintlab.storage.state_dicts import read_state_dict


class _Block(nn.Module):
    def __init__(self, width: int, hidden: int, heads: int, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.layernorm_before, self.layernorm_after = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.expand, self.contract = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, tokens: Tensor, is_seen: Tensor | None = None) -> Tensor:
        normed = self.layernorm_before(tokens)
        heads = [part(normed).unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self._projections()]
        attended = F.scaled_dot_product_attention(*heads, attn_mask=is_seen)  # type: ignore[misc,arg-type]
        tokens = tokens + self.mix(attended.transpose(1, 2).flatten(2))
        return tokens + self.contract(F.gelu(self.expand(self.layernorm_after(tokens))))

    def _projections(self) -> tuple[nn.Module, ...]:
        return self.query, self.key, self.value


# From the names in transformers' files to ours, applied in order.
RENAMED = {
    "vit.embeddings.patch_embeddings.projection": "embed",
    "vit.embeddings.": "",
    "vit.encoder.layer": "encoder",
    "vit.layernorm": "encoder_norm",
    "decoder.decoder_layers": "decoder",
    "decoder.decoder_encoder.layer": "decoder",  # as transformers 5 saves it
    "decoder.decoder_": "decoder_",
    "decoder.mask_token": "mask_token",
    "attention.attention.": "",
    "attention.output.dense": "mix",
    "intermediate.dense": "expand",
    "output.dense": "contract",
}


class MaskedAutoencoder(nn.Module):
    """`(image, is_hidden) ->` the predicted image, and the features in the middle of the decoder.

    The image is a square of `size` pixels. The flags and the features have a position for each `patch` pixels.
    `source` is a repository on the Hub or a folder, in the layout of transformers' `ViTMAEForPreTraining`.
    """

    def __init__(self, source: str) -> None:
        super().__init__()
        folder = model_folder(source)
        try:
            with torch.device("meta"):
                self._build(json.loads((folder / "config.json").read_bytes()))
            self.load_state_dict(_tensors(folder), assign=True)
        except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
            raise InpaintlabError(f"{source} does not hold a masked autoencoder that predicts pixels") from error
        self.normalise = ImageNetInput()

    def _build(self, config: dict) -> None:
        if config["norm_pix_loss"]:
            raise ValueError("it predicts patches without their brightness and contrast")
        self.size, self.patch, eps = config["image_size"], config["patch_size"], config["layer_norm_eps"]
        width, narrow = config["hidden_size"], config["decoder_hidden_size"]
        tokens = 1 + (self.size // self.patch) ** 2

        def blocks(prefix: str) -> nn.ModuleList:
            sizes = [config[prefix + key] for key in ("hidden_size", "intermediate_size", "num_attention_heads")]
            return nn.ModuleList(_Block(*sizes, eps=eps) for _ in range(config[f"{prefix}num_hidden_layers"]))  # type: ignore[misc]

        self.embed = nn.Conv2d(3, width, self.patch, self.patch)
        self.cls_token = nn.Parameter(torch.empty(1, 1, width))
        self.position_embeddings = nn.Parameter(torch.empty(1, tokens, width))
        self.encoder, self.encoder_norm = blocks(""), nn.LayerNorm(width, eps)
        self.decoder_embed = nn.Linear(width, narrow)
        self.mask_token = nn.Parameter(torch.empty(1, 1, narrow))
        self.decoder_pos_embed = nn.Parameter(torch.empty(1, tokens, narrow))
        self.decoder, self.decoder_norm = blocks("decoder_"), nn.LayerNorm(narrow, eps)
        self.decoder_pred = nn.Linear(narrow, 3 * self.patch**2)

    def forward(self, image: Tensor, is_hidden: Tensor) -> tuple[Tensor, Tensor]:
        patches = self.embed(self.normalise(image)).flatten(2).mT
        tokens = torch.cat([self.cls_token.expand(patches.shape[0], -1, -1), patches], 1) + self.position_embeddings
        is_seen = F.pad(~is_hidden.flatten(1), (1, 0), value=True)
        encoded = self.decoder_embed(self._encode(tokens, is_seen))
        tokens = torch.where(is_seen[..., None], encoded, self.mask_token) + self.decoder_pos_embed
        states = list(accumulate(self.decoder, lambda state, block: block(state), initial=tokens))
        side = self.size // self.patch
        pixels = self.decoder_pred(self.decoder_norm(states[-1][:, 1:])).float()
        pixels = pixels.view(-1, side, side, self.patch, self.patch, 3).permute(0, 5, 1, 3, 2, 4)
        predicted = pixels.reshape(-1, 3, self.size, self.size) * self.normalise.std + self.normalise.mean
        return predicted, states[len(states) // 2][:, 1:].mT.unflatten(2, (side, side))

    def _encode(self, tokens: Tensor, is_seen: Tensor) -> Tensor:
        """Encode the seen tokens. What comes back for the others has no meaning."""
        # A CPU gains from leaving hidden tokens out. A GPU and an exported graph need shapes that never change.
        needed = is_seen.any(0) if tokens.is_cpu and not torch.compiler.is_exporting() else slice(None)
        kept = tokens[:, needed]
        for block in self.encoder:
            kept = block(kept, is_seen[:, None, None, needed])
        encoded = torch.zeros_like(tokens)
        encoded[:, needed] = self.encoder_norm(kept).to(tokens.dtype)
        return encoded


def _tensors(folder: Path) -> dict[str, Tensor]:
    renamed = {}
    for key, tensor in read_state_dict(folder / "model.safetensors").items():
        for theirs, ours in RENAMED.items():
            key = key.replace(theirs, ours)
        renamed[key] = tensor.float()
    return renamed
