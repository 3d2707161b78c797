"""What roi_pool and roi_align share."""
