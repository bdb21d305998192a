"""Any world, for episodes whose attributes change their reward."""
