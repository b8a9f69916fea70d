"""Network layers. Feature maps are [B,H,W,C], the fastest convolution layout on CPUs and GPUs."""
