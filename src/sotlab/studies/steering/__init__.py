"""Does a surprise-marker feature cause better reasoning?"""
