"""Claims, heartbeats and signals: what keeps a job from hanging or colliding."""
