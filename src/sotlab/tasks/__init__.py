"""Problems and their exact graders. No model code."""
