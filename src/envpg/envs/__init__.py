"""Vector environments, the one rollout loop and the one evaluation, which every sampled method shares."""
