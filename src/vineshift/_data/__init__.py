"""Users' tables and labels as float64 matrices, whatever their container."""
