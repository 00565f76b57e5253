"""Learning a design and its policy from sampled steps alone, in float32."""
