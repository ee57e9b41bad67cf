"""Training the networks: data, simulated breathing, losses and the glue to Ignite.

Nothing is imported here, so that simulated breathing does not pay for importing MONAI.
"""
