"""The learning: data, encodings, circuits, the engine, models, training and scoring."""
