"""Attention, as the two products and the softmax that it is."""

from __future__ import annotations

import math

from stepwell.dialects import arith, nn
from stepwell.frontends import idioms
from stepwell.frontends.torch.node import Node, converts
from stepwell.frontends.torch.ops.activation import refuse_dropout
from stepwell.frontends.torch.ops.linear import factor
from stepwell.frontends.torch.scalars import Scalar, as_tensor
from stepwell.ir import Value, dims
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
    if enable_gqa:
        key, value = (idioms.with_heads(x, query.shape[-3]) for x in (key, value))
    usual_scale = 1 / arith.sqrt(arith.scalar(dims.maximum(query.shape[-1], 1), query.dtype))
    scores = nn.matmul(query, nn.move_axis(key, -1, -2))
    scores = scores * (usual_scale if scale is None else as_tensor(scale, scores.dtype))
    is_earlier = (
        nn.positions(scores.shape[-2:], 1) <= nn.positions(scores.shape[-2:], 0) if is_causal else None
    )
    if attn_mask is not None and attn_mask.dtype == BOOL:
        scores = arith.where(attn_mask, scores, -math.inf)
    elif attn_mask is not None:
        scores = scores + arith.cast(attn_mask, scores.dtype)
    if is_earlier is not None:
        scores = arith.where(is_earlier, scores, -math.inf)
    result = nn.matmul(nn.softmax(scores), value)
    if attn_mask is None:
        return result
    # A query that may see no key gives zeros, where its softmax is NaN.
    is_seen = attn_mask if attn_mask.dtype == BOOL else arith.not_equal(attn_mask, -math.inf)
    is_seen = is_seen if is_earlier is None else is_seen & is_earlier
    return arith.where(nn.reduce(is_seen, combine="max", axes=[-1], keep_dims=True), result, 0)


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
