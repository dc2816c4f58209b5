"""Operations over sliding windows: convolution, pooling, and reductions with a custom reducer."""
