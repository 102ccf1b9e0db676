"""What several tests share: the outside judges, and builders of small inputs."""
