"""Scaled dot-product attention."""

from __future__ import annotations

from stepwell.dialects import nn, tensor
from stepwell.frontends.torch.node import Node, converts
from stepwell.frontends.torch.ops.activation import refuse_dropout
from stepwell.frontends.torch.ops.linear import factor
from stepwell.frontends.torch.scalars import Scalar, as_tensor
from stepwell.ir import Value
from stepwell.ir.types import BOOL


@converts("scaled_dot_product_attention")
def attention(
    node: Node,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: Scalar = 0.0,
    is_causal: bool = False,
    scale: Scalar | None = None,
    enable_gqa: bool = False,
) -> Value:
    refuse_dropout(dropout_p)
    query, key, value = (factor(node, x) for x in (query, key, value))
    if not enable_gqa:
        batch = tensor.broadcast_shapes(*(x.shape[:-2] for x in (query, key, value)))
        query = tensor.broadcast_to(query, (*batch, *query.shape[-2:]))
    if not isinstance(scale, int | float | None):
        query, scale = query * as_tensor(scale, query.dtype), 1
    is_bool = attn_mask is not None and attn_mask.dtype == BOOL
    bias, is_seen = (None, attn_mask) if is_bool else (attn_mask, None)
    return nn.attention(query, key, value, bias, is_seen, scale=scale, causal_past=0 if is_causal else None)


@converts("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    node: Node,
    query: Value,
    key: Value,
    value: Value,
    dropout_p: Scalar = 0.0,
    is_causal: bool = False,
    attn_mask: Value | None = None,
    scale: Scalar | None = None,
) -> list[Value | None]:
    """Its second result serves only gradients."""
    return [attention(node, query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa=True), None]
