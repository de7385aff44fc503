/* Sums over teams of `lanes` neighbouring threads, a power of two. Every thread of the group must call. */

shared float partial_sums[THREADS];

float team_sum(float value, uint lanes)
{
    uint thread = gl_LocalInvocationID.x, lane = thread & (lanes - 1);
    barrier();
    partial_sums[thread] = value;
    barrier();
    if (lanes > 16) {
        if (lane < 16) {
            for (uint i = 16; i < lanes; i += 16)
                value += partial_sums[thread + i];
            partial_sums[thread] = value;
        }
        barrier();
    }
    float sum = 0;
    for (uint i = 0; i < min(lanes, 16); i++)
        sum += partial_sums[thread - lane + i];
    return sum;
}

/* Each thread brings the sum of its spans; the team has `count` values in all. */
float team_mean(vec4 sums, uint lanes, uint count)
{
    return team_sum(WIDE ? sums.x + sums.y + sums.z + sums.w : sums.x, lanes) / count;
}
