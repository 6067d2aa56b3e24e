"""The study `war-room`: do models in a group chat take on roles that nobody gave them?"""
