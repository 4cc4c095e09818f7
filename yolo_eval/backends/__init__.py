"""Every kind of model file behind one interface, `Backend`. A runtime's library is imported only when it is used."""
