"""What the model asks of any encoder."""

from torch import Tensor, nn

from mtmodel.nn.encoders.packing import Packed
from mtmodel.nn.linear import Linear


class Encoder(nn.Module):
    head_width: int | None = None  # set by an encoder that computes on packed tokens
    is_capturable = False  # a CUDA graph can replay it

    def forward(
        self, packed: Packed, firsts_only: bool = False, read: Tensor | None = None
    ) -> Tensor:
        """The last hidden state of all tokens, of each sequence's first, or of those at `read`."""
        raise NotImplementedError

    def pool(self, first_states: Tensor) -> Tensor:
        """The checkpoint's own layer over each sequence's first token."""
        raise NotImplementedError

    def recompute_layers(self, reentrant: bool) -> None:
        """Activation checkpointing: the backward pass runs each layer again."""
        raise NotImplementedError

    def compile_layers(self) -> None:
        """Compile the layers for a GPU, if this encoder supports it."""

    def matrix_layers(self) -> list[Linear]:
        """The layers that can keep a bf16 copy of their matrix."""
        return []

    def word_embeddings(self) -> nn.Embedding | None:
        """The table, if its gradient may be sparse."""
        return None

    def word_table(self) -> nn.Embedding:
        """What a masked-LM head is tied to."""
        raise NotImplementedError

    def load_pretrained(self, weights: dict[str, Tensor]) -> None:
        """It may use the given tensors without copying them."""
        self.load_state_dict(weights)


def layer_stack(encoder: nn.Module, layers: int) -> nn.ModuleList | None:
    """None for an encoder such as ALBERT, which keeps its layers in no one list."""
    lists = [each for each in encoder.modules() if isinstance(each, nn.ModuleList)]
    found = [each for each in lists if len(each) == layers]
    return found[0] if len(found) == 1 else None
