"""From a user's questions to a training mix and held-out test cases."""
