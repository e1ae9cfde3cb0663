"""The sizes of input past which polyopt refuses, so that compile time stays bounded."""

MAX_LOOP_DEPTH = 24
MAX_SCHEDULED_DEPTH = 2 * MAX_LOOP_DEPTH
MAX_STATEMENTS = 1000
MAX_EXPRESSION_DEPTH = 150
MAX_EXPRESSION_NODES = 20_000
MAX_SOURCE_BYTES = 2**20
MAX_EXPANDED_TOKENS = 500_000
MAX_UNROLLED_STATEMENTS = 1024
MAX_VECTOR_WIDTH = 256
MAX_FACTOR = 2**31 - 1
MAX_INLINED_CALLS = 2000
MAX_RECURSION_DEPTH = 2**24  # calls that wait, at run time
MAX_TUPLE_ITEMS = 10_000  # in a Python tuple and those inside it
MAX_ARGUMENT_ITEMS = 128  # in one that is an argument, since each item is a parameter of the machine code
MAX_SCRIPT_STEPS = 10_000
MAX_DIGITS = 100  # of a number in isl's notation
MAX_TUPLE_LENGTH = 1000  # in isl's notation

# In isl's operations, of which it does about a million a second.
OPERATIONS_TO_READ = 10_000_000
OPERATIONS_PER_STEP = 4_000_000  # for a primitive with its proof, or for turning a schedule into loops
OPERATIONS_PER_STATEMENT = 30_000  # on top of that

# In seconds of processor time, since an operation on long numbers can take a hundred times as long.
COMPILE_SECONDS = 10.0  # for a first call, which settles for simpler code in order to keep to it
SECONDS_TO_PARSE = 2.0  # for text in isl's notation
SECONDS_PER_STEP = 10.0  # for work that has no simpler form: reading, a primitive, the loops as written
SECONDS_PER_STATEMENT = 0.02  # on top of that
