project('boom', 'c')
import('python').find_installation(pure: false).extension_module('boom', 'boom.c', install: true)
