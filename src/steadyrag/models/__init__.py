"""Loading models, turning messages into tokens, generating answers and scoring continuations."""
