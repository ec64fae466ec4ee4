from privplat import Defense, hookimpl


class Posterize(Defense):
    """Keep a few levels of each channel."""

    name = "posterize"
    levels: int = 4

    def release(self, images):
        return (images * (self.levels - 1)).round() / (self.levels - 1)


@hookimpl
def privplat_defenses():
    return [Posterize]
