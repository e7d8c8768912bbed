"""Telling a check's tool that gave up from one that only warned, or found a fault."""

import pytest

from crashmatrix.engine.classify.findings import finding_in, why_tool_gave_up, why_unchecked
from crashmatrix.model.jobs import JobReport, Log
from crashmatrix.model.vocabulary import Check


def report_with(tool, text):
    return JobReport(exit_code=1, logs=(Log(tool=tool, pid="7", text=text),))


def test_a_malloc_that_returns_null_is_the_programs_own_affair():
    warning = "==7==WARNING: AddressSanitizer failed to allocate 0x1000000000000001 bytes\n"
    report = report_with("sanitizer", warning)
    assert finding_in(report) is None
    assert why_unchecked(report, Check.ADDRESS) is None
    assert why_tool_gave_up(report) is None


@pytest.mark.parametrize(
    ("tool", "text"),
    [
        ("sanitizer", "==7==ERROR: AddressSanitizer failed to allocate 0xdfff0001000 bytes\n"),
        ("sanitizer", "==7==ERROR: AddressSanitizer: requested allocation size 0x10 exceeds\n"),
        ("sanitizer", "==7==ERROR: AddressSanitizer: allocator is out of memory trying to\n"),
        ("sanitizer", "==7==You are trying to dlopen a x.so shared library with RTLD_DEEPBIND\n"),
        ("valgrind", "==7== valgrind: Unrecognised instruction at address 0x1.\n"),
        ("memcheck", "<clientmsg><text>new/new[] failed and should throw an exception"),
    ],
)
def test_a_tool_that_gave_up_found_no_fault(tool, text):
    report = report_with(tool, text)
    assert finding_in(report) is None
    assert why_tool_gave_up(report)


def test_what_a_test_prints_is_not_taken_for_its_tools_words():
    assert why_tool_gave_up(JobReport(exit_code=1, stderr="valgrind: not found\n")) is None
