"""Passages as a hidden variable: the decodings of RAG, and a retriever tuned by their likelihood."""
