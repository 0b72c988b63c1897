"""Displays the camera image and a line of text, and pumps all input events."""

import os
from typing import Self

import numpy as np
import pygame

from holeshot.protocol import InputError

_SIZE_PX = (960, 540)


class WindowClosedError(Exception):
    """The user closed the window or pressed Escape."""


class Window:
    def __init__(self, fps: float = 60.0) -> None:
        try:
            pygame.display.init()
        except pygame.error as error:
            raise InputError(f"a window cannot be opened: {error}") from None
        driver = pygame.display.get_driver()
        if driver in ("offscreen", "dummy") and driver != os.environ.get("SDL_VIDEODRIVER"):
            raise InputError("there is no display; fly at a desktop, or with --scripted expert")
        pygame.font.init()
        pygame.joystick.init()
        pygame.display.set_caption("holeshot")
        self._screen = pygame.display.set_mode(_SIZE_PX, pygame.RESIZABLE)
        self._font = pygame.font.Font(None, 30)
        self._clock = pygame.Clock()
        self._fps = fps
        self.held_keys: set[int] = set()  # SDL releases them when the window loses focus
        self.pressed_keys: set[int] = set()  # since the previous frame

    def show(self, image: np.ndarray | None, message: str) -> None:
        """Draw, sleep until the next frame, and process input events."""
        self._screen.fill("black")
        if image is not None:
            surface = pygame.image.frombuffer(image.data, image.shape[1::-1], "RGB")
            rectangle = surface.get_rect().fit(self._screen.get_rect())
            self._screen.blit(pygame.transform.smoothscale(surface, rectangle.size), rectangle)
        self._screen.blit(self._font.render(message, True, "white", "black"), (12, 12))
        pygame.display.flip()
        self._clock.tick(self._fps)
        self.pressed_keys = set()
        for event in pygame.event.get():
            if event.type == pygame.KEYDOWN:
                self.pressed_keys.add(event.key)
                self.held_keys.add(event.key)
            elif event.type == pygame.KEYUP:
                self.held_keys.discard(event.key)
            if event.type == pygame.QUIT or pygame.K_ESCAPE in self.pressed_keys:
                raise WindowClosedError

    def wait_for_space(self, message: str) -> None:
        self.pressed_keys = set()
        while pygame.K_SPACE not in self.pressed_keys:
            self.show(None, f"{message}, then press Space")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pygame.quit()
