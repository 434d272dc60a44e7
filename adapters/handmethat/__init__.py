"""The HandMeThat household simulator (Wan, Mao and Tenenbaum, 2022) as events."""
