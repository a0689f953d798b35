"""Time our trainer beside DomainBed's recipe, an expert's loop and the machine's limit."""
