"""A test leaks if its id has `leak` in it, in any case. All others are sound."""

import asyncio
import unittest

from leaking import leak, sound


class Plain(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.shared = [1]

    def setUp(self):
        self.own = [2]
        self.addCleanup(self.own.clear)

    def test_sound(self):
        self.assertEqual(self.shared + self.own, [1, 2])

    def test_leak(self):
        leak()

    def test_leak_in_cleanup(self):
        self.addCleanup(leak)

    def test_subtests(self):
        for number in range(3):
            with self.subTest(number=number):
                sound()

    def test_leak_in_subtest(self):
        with self.subTest("one"):
            leak()


class LeakInSetUp(unittest.TestCase):
    def setUp(self):
        leak()

    def test_it(self):
        pass


class LeakInTearDown(unittest.TestCase):
    def tearDown(self):
        leak()

    def test_it(self):
        pass


class Async(unittest.IsolatedAsyncioTestCase):
    async def test_sound(self):
        await asyncio.sleep(0)

    async def test_leak(self):
        await asyncio.sleep(0)
        leak()


class TestLeakInSetupMethod:
    def setup_method(self):
        leak()

    def test_it(self):
        pass
