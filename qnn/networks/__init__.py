"""The classifiers. Each maps one flat vector of parameters, and a batch of inputs, to logits."""
