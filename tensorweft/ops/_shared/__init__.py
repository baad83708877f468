"""What the ops of several families use: checking and converting arguments, views, and sliding windows."""
