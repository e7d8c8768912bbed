/* Report a load so high that libgomp cuts every dynamic team to one thread. */
int getloadavg(double loads[], int count)
{
    for (int i = 0; i < count; i++)
        loads[i] = 100000;
    return count;
}
