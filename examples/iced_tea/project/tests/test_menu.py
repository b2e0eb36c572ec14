import unittest

from src.menu import PRICES


class MenuTest(unittest.TestCase):
    def test_iced_tea(self):
        self.assertEqual(PRICES["iced tea"], 3.50)
