"""What Python costs for each call, dispatch and trace."""
