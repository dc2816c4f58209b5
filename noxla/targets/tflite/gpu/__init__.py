"""Workarounds for graphs that LiteRT's GPU accelerator accepts, and then computes incorrectly or aborts on.

An application enables the accelerator without telling the exporter. Each workaround produces either a form that the
accelerator computes correctly, or one that it declines, so that the op runs on the CPU. It declines an op that has
a tensor of rank 5, an int64 tensor, or a non-constant parameter such as an axis.
"""
