"""What the model asks of any encoder."""

from torch import Tensor, nn

from mtmodel.nn.encoders.packing import Packed


class Encoder(nn.Module):
    # ZeRO-3 needs every worker to make the same calls, so the number of groups must not vary.
    groups_by_length = True

    def forward(self, packed: Packed, firsts_only: bool = False) -> Tensor:
        """The last hidden state, [tokens, width], or that of each sequence's first token."""
        raise NotImplementedError

    def pool(self, first_states: Tensor) -> Tensor:
        """The checkpoint's own layer over each sequence's first token."""
        raise NotImplementedError

    def recompute_layers(self, reentrant: bool) -> None:
        """Activation checkpointing: the backward pass runs each layer again."""
        raise NotImplementedError

    def load_pretrained(self, weights: dict[str, Tensor]) -> None:
        self.load_state_dict(weights)


def layer_stack(encoder: nn.Module, layers: int) -> nn.ModuleList | None:
    """None for an encoder such as ALBERT, which keeps its layers in no one list."""
    lists = [each for each in encoder.modules() if isinstance(each, nn.ModuleList)]
    found = [each for each in lists if len(each) == layers]
    return found[0] if len(found) == 1 else None
