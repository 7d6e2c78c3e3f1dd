"""Nearly rigid shapes, such as teeth and bones, which geometry alone can line up."""
