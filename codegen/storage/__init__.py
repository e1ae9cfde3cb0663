"""Storage for temporaries, decided once the order is fixed."""
