# Builds the model "@name@", compiled for @target@, as a shared library and as an example program.

# On another kind of CPU, the default is the cross compiler by its Debian name.
ifeq ($(origin CC),default)
ifneq ($(subst arm64,aarch64,$(subst amd64,x86_64,$(shell uname -m))),@architecture@)
CC = @architecture@-linux-gnu-gcc
endif
endif

CFLAGS ?= -O2 -Wall -Wextra
OBJECTS = @name@_api.o @name@.o
LIBRARIES = -lm -pthread

.PHONY: all clean
.SUFFIXES:

all: lib@name@.so example

@name@_api.o: @name@_api.c @name@.h @name@_system.h
	$(CC) $(CFLAGS) -fPIC -c -o $@ @name@_api.c

lib@name@.so: $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -o $@ $(OBJECTS) $(LIBRARIES)

example: main.c @name@.h $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ main.c $(OBJECTS) $(LIBRARIES)

clean:
	rm -f @name@_api.o lib@name@.so example
