/* The hash functions whose values TensorFlow's graphs depend on. */
#pragma once

#include "tfcy/_cpu/routines/text.h"

/* FarmHash's Fingerprint64. */
uint64_t farm_hash(Text text);

/* SipHash-2-4. */
uint64_t sip_hash(Text text, uint64_t key0, uint64_t key1);

/* MurmurHash64A, with TensorFlow's seed. */
uint64_t murmur_hash(Text text);

/* Returns the hash of a pair from those of its parts. */
uint64_t paired_hash(uint64_t first, uint64_t second);
